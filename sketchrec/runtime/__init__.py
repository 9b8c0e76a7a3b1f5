"""The machine underneath: devices, processes, fast CPU layers, files and the console."""
