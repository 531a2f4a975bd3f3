"""Image regressors of the HMR family (SPIN, HMR-EFT, SPEC), as a start for fitting or as the result."""
