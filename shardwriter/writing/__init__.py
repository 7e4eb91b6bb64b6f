"""The source behind `write`: a function, called on each of its inputs. `values` infers types, for `pack` too."""
