"""Running a plan on a GPU. Only this package imports pycuda, and only when it is used."""
