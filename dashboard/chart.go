package dashboard

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The drawing area, in the units of the SVG's viewBox.
const (
	chartMinutes = 60
	chartHeight  = 100
	barPitch     = 10
)

// A series holds a count for each of the latest minutes, oldest first.
type series [chartMinutes]int64

type chart struct {
	// Tone is the class that colours the bars, and the word for what they count.
	Tone      string
	Bars      []bar
	Total     int64
	Peak      int64
	Top, Half int64
}

type bar struct {
	X, Y, Height int
	Minute       string
	Count        int64
	// Partial marks the minute that is not over yet.
	Partial bool
}

func (s *series) add(now, minute time.Time, n int64) {
	age := int(now.Truncate(time.Minute).Sub(minute) / time.Minute)
	if age >= 0 && age < chartMinutes {
		s[chartMinutes-1-age] += n
	}
}

// chart lays out the bars, on an axis that reaches at least as high as reach.
func (s *series) chart(now time.Time, tone string, reach int64) chart {
	c := chart{Tone: tone, Peak: slices.Max(s[:])}
	c.Top = axisTop(max(c.Peak, reach))
	c.Half = c.Top / 2
	for i, n := range s {
		if n <= 0 {
			continue
		}
		c.Total += n
		// One failure beside thousands must still show.
		height := max(2, int(float64(n)/float64(c.Top)*chartHeight))
		age := time.Duration(chartMinutes-1-i) * time.Minute
		c.Bars = append(c.Bars, bar{
			X: i*barPitch + 1, Y: chartHeight - height, Height: height,
			Minute: now.Add(-age).UTC().Format("15:04"), Count: n, Partial: age == 0,
		})
	}
	return c
}

// Outline draws all bars as one path, which keeps a page of many queues light.
func (c chart) Outline() string {
	var path strings.Builder
	for _, b := range c.Bars {
		fmt.Fprintf(&path, "M%d %dh8V%dh-8z", b.X, min(b.Y, chartHeight-6), chartHeight)
	}
	return path.String()
}

// axisTop returns a round, even number that is no less than peak.
func axisTop(peak int64) int64 {
	for scale := int64(1); scale < 1e17; scale *= 10 {
		for _, step := range []int64{2, 4, 6, 8, 10} {
			if step*scale >= peak {
				return step * scale
			}
		}
	}
	return peak
}
