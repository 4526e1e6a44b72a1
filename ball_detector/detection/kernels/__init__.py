"""The detector's inner loops: annotated Python that Cython compiles.

A frame passes through the modules in this order, and `search` drives them:

1. `sampling` reads pixels through the colour lookup table, on a sparse grid and along rays.
2. `seeding` picks seeds by hysteresis thresholding and a distance transform.
3. `consensus` fits a first circle to a radial scan, by sample consensus as in RANSAC.
4. `edges` finds subpixel edges, and refines the circle or ellipse with `ellipse`.
5. `regions` proposes the moment ellipse of the seed's region, if those edges are poor.
6. `features` describes each candidate, `network` scores it, and `search` suppresses non-maxima.
7. `measurement` refits each accepted ball, and `mask` segments it by flood fill.

Each module's .pxd file declares its C types, array sizes and fixed constants. `tuning` holds the
constants that can be tuned. `llr` is a colour's log-likelihood ratio, quantized to 0 to 255.
"""
