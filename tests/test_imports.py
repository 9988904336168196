from tests.support import python


def test_importing_the_package_and_its_command_loads_no_heavy_library():
    heavy = "{'numpy', 'numba', 'torch', 'pyarrow', 'PIL', 'obstore'}"
    done = python("-c", f"import sys, shardline, shardline.cli.main; print({heavy} & set(sys.modules))")
    assert done.stdout.strip() == "set()"
