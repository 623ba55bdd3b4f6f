"""The graph as data: nodes, index maps and reducers. It knows no target."""
