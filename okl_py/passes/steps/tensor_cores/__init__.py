"""The step `tensor_cores`, and the analyses that find products of matrices."""
