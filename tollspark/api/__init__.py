"""The Python API. Its public names are those of `tollspark.__all__`."""
