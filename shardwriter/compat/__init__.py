"""Every private name of TFDS, Beam, TensorFlow, JAX and the trainers.

Each group of names is a `Capability`, which says what it serves and what happens without it. Other folders ask for
one of these, never for a version.
"""
