"""Compares the compiler with the interpreter on random specs. From tests/, run `python3 -m random_specs --help`."""
