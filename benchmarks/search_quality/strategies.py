"""Compare evolution strategies under their defaults: python -m benchmarks.strategies"""

import argparse

import neoljax as nj

PROBLEMS = [
    {"task": "cartpole"},
    {"task": "cartpole", "encoding": "mlp"},
    {"task": "cartpole", "encoding": "mlp", "rule": "abcd", "rule.shared": False, "rule.rate": 0.1},
    {"task": "cartpole-no-velocity"},
    {"task": "mountaincar"},
    {"task": "xor", "genome.num_hidden": 3},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategies", default="Open_ES,PGPE,SNES,Sep_CMA_ES,CMA_ES")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    axis = {"search.strategy": arguments.strategies.split(",")}
    for problem in PROBLEMS:
        sweep = nj.sweep(problem | {"search": "es"}, axis, seeds=arguments.seeds, generations=50)
        means = sweep.table.groupby("search.strategy", sort=False)["fresh_fitness"].mean()
        speed = sweep.table["env_steps"].sum() / sweep.run_seconds / 1e6
        print(problem, means.round(2).to_dict(), f"{speed:.1f} M steps/s", flush=True)


if __name__ == "__main__":
    main()
