"""An example plug-in: a method, a source and a destination for streamdetect."""
