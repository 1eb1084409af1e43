"""The browser tests. As a package, they share one browser and one server."""
