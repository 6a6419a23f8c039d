"""Reading, warping, drawing and writing pictures and video."""
