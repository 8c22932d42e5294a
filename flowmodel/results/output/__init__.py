"""Write the files of an answer, whole or not at all."""
