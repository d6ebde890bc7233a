"""One module for each command. Each imports the library only once it runs, so that --help is quick."""
