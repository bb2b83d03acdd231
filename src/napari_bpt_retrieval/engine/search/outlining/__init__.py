"""From a click, a box or rough paint to the outline of the object that is meant."""
