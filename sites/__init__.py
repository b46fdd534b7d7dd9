"""One reader for each data set: files in, patients and labels out."""
