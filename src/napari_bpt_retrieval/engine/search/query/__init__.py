"""From paint on an image to described query regions."""
