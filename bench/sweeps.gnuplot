# SPDX-License-Identifier: MIT
# Draws sweeps.csv. sweeps.py sets link, measure and series.
set terminal svg size 900,640 font 'sans,12' background 'white'
set output link . '-' . measure . '.svg'
set datafile separator comma
set datafile missing NaN
set logscale x 2
set logscale y
set xrange [8:2**24]
set xtics ('8' 8, '128' 128, '2 Ki' 2**11, '32 Ki' 2**15, '512 Ki' 2**19, '8 Mi' 2**23)
set xlabel 'bytes'
set ylabel measure eq 'latency' ? 'microseconds' : 'GB/s'
set grid
set key top left Left reverse noenhanced
if (measure eq 'bandwidth') { set key bottom right }

plotted(bytes, time) = measure eq 'latency' ? time : bytes / time / 1000
wanted(name, case) = strcol(1) eq link && strcol(2) eq name && strcol(3) eq case
color(i) = word('#0072b2 #009e73 #d55e00 #cc79a7', i)

set multiplot layout 2,2 title measure . ' over ' . link . ', the target polling'
do for [case in 'put get accumulate tagged'] {
	set title case
	plot for [i = 1:words(series)] 'sweeps.csv' skip 1 \
		using 4:(wanted(word(series, i), case) ? plotted($4, $5) : NaN) \
		with lines linewidth 2 linecolor rgb color(i) title word(series, i)
}
unset multiplot
