"""Figures in the format of plotly.js. A colour is the name of a variable in style.css."""
