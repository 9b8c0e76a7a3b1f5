"""Tables, figures, grids and the HTML report."""
