"""Furniture for `bare_host`. It serves only to be found: nothing is ever compiled with it."""


def put_version(folder, major, minor, macro="TRT_{}_ENTERPRISE"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "NvInferRuntime.h").touch()
    lines = [f"#define {macro.format('MAJOR')} {major}", f"#define {macro.format('MINOR')} {minor}"]
    (folder / "NvInferVersion.h").write_text("\n".join(lines))
    return folder


def put_program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def put_nvcc(path, version="12.8"):
    return put_program(path, f"echo 'Cuda compilation tools, release {version}, V{version}.1'")


def put_tools(root, on_build='echo built > "$2/libtrt_pipeline_plugins.so"'):
    """Returns a file that gains a line with each build."""
    for name in ("g++", "make"):
        put_program(root / "bin" / name)
    put_nvcc(root / "bin/nvcc")
    builds = root / "builds"
    builds.touch()
    script = f"case $1 in --version) echo cmake version 3.25.1;; --build) echo >> '{builds}'; {on_build};; esac"
    put_program(root / "bin/cmake", script)
    return builds
