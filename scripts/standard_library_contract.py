"""An import-linter contract: some packages reach no library, directly or through a module of ours."""

import sys
from typing import cast

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class StandardLibraryContract(Contract):
    packages = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool, **kwargs: object) -> ContractCheck:
        chains = [
            graph.find_shortest_chain(package, module, as_packages=True)
            for package in cast(list[str], self.packages)
            for module in sorted(graph.find_upstream_modules(package, as_package=True))
            if module.partition(".")[0] not in {"sandgate", *sys.stdlib_module_names}
        ]
        return ContractCheck(kept=not chains, metadata={"chains": chains})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for chain in check.metadata["chains"]:
            output.print_error(" -> ".join(chain))
