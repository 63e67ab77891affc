"""What both models share: training, settings, model folders, encoders, files and pages."""
