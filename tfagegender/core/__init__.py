"""Labels, geometry, images, settings and the other types that every layer uses."""
