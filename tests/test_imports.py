import ast
import inspect

import pytest

import shardline as sl
from tests.support import python


def test_importing_the_package_and_its_command_loads_no_heavy_library():
    heavy = "{'numpy', 'numba', 'torch', 'pyarrow', 'PIL', 'obstore'}"
    done = python("-c", f"import sys, shardline, shardline.cli.main; print({heavy} & set(sys.modules))")
    assert done.stdout.strip() == "set()"


@pytest.mark.parametrize("package", [sl, sl.collators], ids=lambda package: package.__name__)
def test_type_checkers_and_programs_see_the_same_public_names(package):
    nodes = list(ast.walk(ast.parse(inspect.getsource(package))))
    imported = {name.name for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names}
    (homes,) = (ast.literal_eval(node) for node in nodes if isinstance(node, ast.Dict))
    assert set(" ".join(homes.values()).split()) <= set(dir(package)) == imported - {"TYPE_CHECKING", "lazy"}
    assert all(getattr(package, name) for name in package.__all__)
