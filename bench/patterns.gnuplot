# SPDX-License-Identifier: MIT
# Draws patterns.csv. patterns.py sets flavours, between_hosts, cases and mpis.
set terminal svg size 900,1160 font 'sans,12' background 'white' noenhanced
set output 'patterns.svg'
set datafile separator comma
set logscale x 2
set xrange [1./128:4]
set xtics ('1/64' 1./64, '1/16' 1./16, '1/4' 1./4, '1' 1, '' 2, '4' 4)
set yrange [words(cases) + 0.5:0.5]
set grid
unset errorbars
set arrow from 1, graph 0 to 1, graph 1 nohead

# A ratio beyond the axis is drawn at its end.
clamped(ratio) = ratio < 1./128 ? 1./128 : ratio > 4 ? 4 : ratio
place(case) = sum [i = 1:words(cases)] (word(cases, i) eq case ? i : 0)
height(mpi) = column(1) == hosts && strcol(2) eq flavour && strcol(3) eq mpi && place(strcol(4)) \
	? place(strcol(4)) : NaN
color(i) = word('#0072b2 #009e73 #d55e00', i)

set multiplot title 'time with libptrma-mpi over that of the fastest MPI as shipped'
width = 0.84 / words(flavours)
do for [hosts = 1:2] {
	panels = hosts == 1 ? flavours : between_hosts
	set tmargin at screen 0.94 - 0.465 * (hosts - 1)
	set bmargin at screen 0.54 - 0.465 * (hosts - 1)
	do for [f = 1:words(panels)] {
		flavour = word(panels, f)
		set lmargin at screen 0.16 + width * (f - 1)
		set rmargin at screen 0.14 + width * f
		set title flavour . (hosts == 1 ? ', one host' : ', two hosts') offset 0,-0.5
		set ytics ()
		set for [i = 1:words(cases)] ytics add ((f == 1 ? word(cases, i) : '') i)
		if (hosts == 1 && f == 1) { set key at screen 0.57,0.02 center center vertical maxrows 1 } \
		else { unset key }
		plot for [i = 1:words(mpis)] 'patterns.csv' skip 1 \
			using (clamped($5)):(height(word(mpis, i)) + 0.2 * (i - 2)) \
			with points pointtype 3 + 2 * i pointsize 0.6 linecolor rgb color(i) \
			title 'on ' . word(mpis, i), \
			'patterns.csv' skip 1 using 6:(height(word(mpis, 1))):(0):(0.5) \
			with xyerrorbars pointtype 0 linecolor rgb 'gray40' title 'target'
	}
}
unset multiplot
