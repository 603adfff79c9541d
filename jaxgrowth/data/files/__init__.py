"""Tables in and out of files, each format through its library."""
