"""The methods that come with the package: a file for each, or a folder where it has parts of its own."""
