"""Draws the benchmark's ratios as a bar chart."""

_ROW, _LEFT, _LONGEST = 26, 230, 400


def bar_chart(ratios):
    """An SVG with a bar for each label; it has its own background, for dark pages."""
    scale = _LONGEST / max(ratios.values())
    width, height = _LEFT + _LONGEST + 70, _ROW * (len(ratios) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">'
        "Times faster than the faster of vLLM and SGLang</text>",
    ]
    for row, (label, ratio) in enumerate(ratios.items(), 1):
        top, length = row * _ROW + 10, round(ratio * scale)
        lines += [
            f'<text x="{_LEFT - 8}" y="{top + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="18" fill="#2a7ab0"/>',
            f'<text x="{_LEFT + length + 6}" y="{top + 14}">{ratio:.1f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
