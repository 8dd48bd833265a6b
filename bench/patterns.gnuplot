# SPDX-License-Identifier: MIT
# Draws patterns.csv. patterns.py sets flavours, cases and mpis.
set terminal svg size 900,640 font 'sans,12' background 'white' noenhanced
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
height(flavour, mpi) = strcol(1) eq flavour && strcol(2) eq mpi && place(strcol(3)) \
	? place(strcol(3)) : NaN
color(i) = word('#0072b2 #009e73 #d55e00', i)

set multiplot layout 1,words(flavours) margins 0.16,0.98,0.12,0.89 spacing 0.02 \
	title 'time with libptrma-mpi over that of the fastest MPI as shipped, on one host'
do for [f = 1:words(flavours)] {
	flavour = word(flavours, f)
	set title flavour
	set ytics ()
	set for [i = 1:words(cases)] ytics add ((f == 1 ? word(cases, i) : '') i)
	if (f == 1) { set key at screen 0.57,0.04 center center vertical maxrows 1 } \
	else { unset key }
	plot for [i = 1:words(mpis)] 'patterns.csv' skip 1 \
		using (clamped($4)):(height(flavour, word(mpis, i)) + 0.2 * (i - 2)) \
		with points pointtype 3 + 2 * i pointsize 0.6 linecolor rgb color(i) \
		title 'on ' . word(mpis, i), \
		'patterns.csv' skip 1 using 5:(height(flavour, word(mpis, 1))):(0):(0.5) \
		with xyerrorbars pointtype 0 linecolor rgb 'gray40' title 'target'
}
unset multiplot
