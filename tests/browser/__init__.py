"""The browser tests. As a package, they can share fixtures that end before other tests start."""
