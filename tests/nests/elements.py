"""Nests in the style of a finite-element code: load an element, contract it with an operator table, store it."""

from tests.nests import fused
from tests.nests.draft import REALS
from tests.nests.integers import Int, as_int, flat
from tests.nests.model import Barrier, Compound, Parallel, PerPosition, inside, lines


def nest(scope):
    return _Elements(scope.draft).nest()


class _Elements:
    """A block has one element or several, and a position one node or a column of them. Numbers stay below 2**24."""

    def __init__(self, draft):
        self.draft = draft
        self.type = draft.choice(["double", "double", "float", "unsigned"])
        self.order = draft.randint(2, 5)
        self.nodes = [Int(name, 0, self.order - 1) for name in "ij"[: draft.randint(1, 2)]]
        self.layers = draft.choice([1, 1, self.order])
        self.layer = Int("k", 0, self.layers - 1) if self.layers > 1 else as_int(0)
        self.batch = draft.choice([1, 1, 2, 3])
        self.size = self.order ** len(self.nodes) * self.layers
        blocks = draft.block_count(self.batch * self.size // max(self.layers - 1, 1) // 2)
        self.count = draft.scalar(blocks * self.batch - draft.randrange(self.batch))
        self.list = draft.permutation(self.count.low + 2) if draft.uses("indirection", 0.6) else None
        if draft.uses("tables", 0.5):
            self.table = draft.new_table(self.type, self.order**2, below=4)
        else:
            self.table = draft.array("D", self.type, self.order**2, below=4, const=True, inexact=True).names[0]
        self.staged = draft.chance(0.6)
        self.width = draft.scalar(self.order) if draft.uses("run-time-extents", 0.25) else self.order
        self.extent = (
            f"min({draft.scalar(self.order)}, {self.order})" if draft.uses("capped-extents", 0.3) else self.width
        )
        self.skips = draft.uses("continue", 0.3)

    def nest(self):
        draft, type, order = self.draft, self.type, self.order
        length = (self.count.low + 2) * self.size
        if draft.uses("aliases", 0.3):
            out = given = draft.array("q", "unsigned" if type == "float" else type, length, below=8, twice=True)
        else:
            given = draft.array("q", type, length, below=8, const=True, inexact=True)
            out = draft.array("Aq", type, length, below=8, inexact=True)
        column, total = draft.name("own"), draft.name("own")
        node = flat((*self.nodes, self.layer), (*[order] * len(self.nodes), self.layers))
        at = as_int(self.size) * Int("element", 0, 0) + node
        plane = f"[{order}]" * (len(self.nodes) - 1) + f"[{order + draft.randrange(2)}]"
        body = [f"@shared {type} s_q{f'[{self.batch}]' if self.batch > 1 else ''}{plane};"]
        body += [PerPosition(type, name, f"[{self.layers}]") for name in (column, total)]
        column, total = f"{column}[{self.layer}]", f"{total}[{self.layer}]"

        # An update in place would grow with each sweep of a host loop, so it reads only a remainder.
        loaded = f"(unsigned) {given.names[0]}[{at}] % 8u" if given is out else f"{given.names[0]}[{at}]"
        loads = self._layered([f"{column} = {loaded};", f"{total} = 0;"])
        if self.staged:
            body.append(f"@shared {type} s_D[{order}][{order}];")
        body += self._phase(loads, before=self._staging() if self.staged else [])
        steps = self._phase([f"{self._shared(self.nodes)} = {column};"])
        for _ in range(draft.randrange(2)):
            steps += self._phase([self._contraction(total)]) + self._phase([f"{self._shared(self.nodes)} = {total};"])
        steps += self._phase([self._contraction(total)])
        body += self._layered(steps)
        store = f"{out.names[-1]}[{at}] {draft.choice(['=', '+='])} {total};"
        is_fused = draft.uses("fused-reductions", 0.8)
        sums = fused.reductions(draft, total, "eo", self.count.low, is_iterator=True) if is_fused else []
        body += self._phase(self._layered([store, *sums]))
        return [Parallel("eo = 0", f"eo < {self.count}", f"eo += {self.batch}", "@outer", body=body)], [out]

    def _layered(self, body):
        return [Compound(f"for (int k = 0; k < {self.layers}; ++k)", body)] if self.layers > 1 else body

    def _shared(self, nodes):
        return "s_q" + ("[es]" if self.batch > 1 else "") + "".join(f"[{node}]" for node in reversed(nodes))

    def _staging(self):
        row = "j" if len(self.nodes) > 1 else "m"
        copy = [f"s_D[{row}][i] = {self.table}[{self.order} * {row} + i];"]
        copy = copy if row == "j" else [Compound(f"for (int m = 0; m < {self.order}; ++m)", copy)]
        return [Compound("if (es == 0)", copy)] if self.batch > 1 else copy

    def _contraction(self, total):
        terms = []
        for axis in self.draft.sample(range(len(self.nodes)), self.draft.randint(1, len(self.nodes))):
            row, column = self.draft.sample([self.nodes[axis], "m"], 2)
            entry = f"s_D[{row}][{column}]" if self.staged else f"{self.table}[{self.order} * {row} + {column}]"
            value = self._shared([*self.nodes[:axis], "m", *self.nodes[axis + 1 :]])
            marked = f"ADD_PRODUCT({self.type}, {total}, {entry}, {value});"
            terms.append(marked if self.type in REALS else f"{total} += {entry} * {value};")
        return Compound(f"for (int m = 0; m < {self.width}; ++m)", terms)

    def _phase(self, body, before=()):
        loops = [
            Parallel(f"{t} = 0", f"{t} < {self.extent}", f"++{t}", "@inner", at) for at, t in enumerate(self.nodes)
        ]
        if any("element" in line for line in lines(body)):
            body = [f"const int element = {f'{self.list}[e]' if self.list else 'e'};", *body]
        if self.batch > 1:
            loops.append(Parallel("es = 0", f"es < {self.batch}", "++es", "@inner", len(loops)))
            test = f"e < {self.count}"
            body = [f"if (!({test})) continue;", *body] if self.skips else [Compound(f"if ({test})", body)]
        phase = inside(loops[::-1], [*before, f"const int e = eo{' + es' if self.batch > 1 else ''};", *body])
        return [*phase, Barrier()] if self.draft.uses("barriers", 0.2) else phase
