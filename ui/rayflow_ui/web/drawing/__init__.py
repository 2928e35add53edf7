"""Where things go in graphs, grids and charts. The templates turn that into SVG."""
