package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
)

// draw gives each load its own scale, since they differ a hundredfold.
func (c *comparison) draw(path string) error {
	const left, longest, rowHeight, top = 250, 360, 56, 44
	var body strings.Builder
	y := top
	for _, l := range loads() {
		gavel, ran := c.Gavel[l.key]
		if !ran {
			continue
		}
		fmt.Fprintf(&body, `<text x="16" y="%d">%s</text><text x="16" y="%d" font-weight="bold">%.1f ×</text>`+"\n", y+14, l.title, y+34, c.Ratios[l.key])
		bar := func(y int, name, colour string, rate float64) {
			width := int(longest * rate / max(gavel.DecisionsPerSecond, c.Etcd[l.key].DecisionsPerSecond))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="18" fill="%s"/><text x="%d" y="%d">%s %s</text>`+"\n",
				left, y, width, colour, left+width+6, y+14, name, humanize.Commaf(rate))
		}
		bar(y, "Gavel", "#1f6feb", gavel.DecisionsPerSecond)
		bar(y+20, "etcd", "#9aa4af", c.Etcd[l.key].DecisionsPerSecond)
		y += rowHeight
	}
	return os.WriteFile(path, fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="740" height="%d" font-family="sans-serif" font-size="14">
<rect width="100%%" height="100%%" fill="white"/>
<text x="16" y="24" font-weight="bold">Decisions a second, each pair to its own scale</text>
%s</svg>
`, y, &body), 0o666)
}
