"""Writes the speed benchmark's results as Markdown."""

from statistics import geometric_mean


def _line(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def _figures(results):
    """The geometric means of each contender's cost and of the ratio."""
    costs = (geometric_mean(r.costs[name] for r in results) for name in results[0].costs)
    return *(f"{cost:.2f}" for cost in costs), f"{geometric_mean(r.ratio for r in results):.2f}"


def grouped(results, key):
    groups = {}
    for load, result in results.items():
        groups.setdefault(key(load), []).append(result)
    return groups


def table(results, ratio_title, each_workload):
    """A row for each shape at each step, over the formats; or else one for each workload."""
    names = list(next(iter(results.values())).costs)
    lines = [
        _line("Tokens a step", "Workload", *names, ratio_title),
        "|--:|---|" + "--:|" * (len(names) + 1),
    ]
    for step, every in grouped(results, lambda load: load.step).items():
        rows = grouped(
            {load: result for load, result in results.items() if load.step == step},
            lambda load: f"`{load.format}` {load.shape}" if each_workload else load.shape,
        )
        lines += [_line(step, title, *_figures(group)) for title, group in rows.items()]
        lines.append(_line(step, "**all**", *(f"**{figure}**" for figure in _figures(every))))
    return "\n".join(lines)


def _name(load):
    return f"`{load.format}` {load.shape}, {load.step} a step"


def remarks(results, misread):
    ranked = sorted(results.items(), key=lambda item: item[1].ratio)
    least, most = (f"{r.ratio:.2f} ({_name(load)})" for load, r in (ranked[0], ranked[-1]))
    lines = [
        f"Over {ranked[0][1].rounds} rounds, the workloads' ratios run from {least} to {most}."
    ]
    lines += [
        f"{peer} misread {n} outputs of {_name(load)}." for (peer, load), n in misread.items()
    ]
    return "\n".join(lines)
