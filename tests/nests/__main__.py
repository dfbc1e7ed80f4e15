"""Compare random race-free kernels with the same loops as plain C."""

import sys
import textwrap

from okl_py.config.properties import flatten
from tests.nests import oracle, runner
from tests.nests.choices import FEATURES
from tests.nests.generator import generate
from tests.support.seeded import parser_of_seeds


def _parser():
    parser = parser_of_seeds("python -m tests.nests", __doc__, FEATURES)
    add = parser.add_argument
    add("-m", "--mode", action="append", choices=runner.MODES, help="repeatable (default: Serial and Oclgrind)")
    add("-k", "--kernel-props", default="{}", metavar="PROPS", help="properties, which win over a seed's own")
    add("--show", type=int, metavar="SEED", help="print a seed's OKL and its plain C, and run nothing")
    return parser


def _show(program):
    print(f"// properties: {program.properties}\n// features: {', '.join(sorted(program.features))}")
    for name, value in zip(program.parameter_names, program.values, strict=True):
        print(f"// {name} = {value if isinstance(value, int) else f'{value.size} of {value.dtype}'}")
    print(f"{program.okl()}\n#if 0  // As plain C++.\n{oracle.PRELUDE}{oracle.source(program)}#endif")


def main():
    parser = _parser()
    options = parser.parse_args()
    if min(options.count, options.jobs) < 1 or min(options.first, options.show or 0) < 0:
        parser.error("--count and --jobs are at least 1, and a seed is at least 0")
    if options.show is not None:
        _show(generate(options.show, options.without))
        return 0
    seeds, modes = range(options.first, options.first + options.count), options.mode or ["Serial", "Oclgrind"]
    failed = dict.fromkeys(modes, 0)
    properties = flatten(options.kernel_props)
    for seed, mode, cause in runner.failures(seeds, list(failed), options.without, properties, options.jobs):
        failed[mode] += 1
        print(f"seed {seed} on {mode}: {textwrap.indent(cause, '    ').lstrip()}", flush=True)
    for mode, count in failed.items():
        print(f"{mode}: {count} of {len(seeds)} seeds failed")
    return int(any(failed.values()))


if __name__ == "__main__":
    sys.exit(main())
