"""The reader for tabular files: delimited text, workbooks, Parquet and R data."""
