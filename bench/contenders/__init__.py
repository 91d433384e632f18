"""One module for each contender, named as on the command line, with a class `Entry`."""
