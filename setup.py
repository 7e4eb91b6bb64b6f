"""The native core. It is optional: without a compiler the install succeeds, and Python does its work."""

import glob

from setuptools import Extension, setup

core = Extension(
    "shardwriter.native.core",
    sorted(glob.glob("shardwriter/native/*.c")),
    depends=sorted(glob.glob("shardwriter/native/*.h")),
    libraries=["m"],
    # No flag names a CPU: the core asks at run time which instructions it may use.
    extra_compile_args=["-std=gnu11", "-O3", "-g0", "-fvisibility=hidden"],
    optional=True,
)
setup(ext_modules=[core])
