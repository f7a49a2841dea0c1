"""Fitting of a camera-specific person detector, a linear SVM on HOG features."""
