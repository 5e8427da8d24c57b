"""One reader, and perhaps a writer, for each layout of files. `io.readers` lists them."""
