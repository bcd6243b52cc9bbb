"""import-linter's contracts keep siblings free of cycles. This also covers a package and its own modules."""

import graphlib

import grimp


def test_no_module_is_part_of_an_import_cycle():
    graph = grimp.build_graph("edgeproof", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 200
