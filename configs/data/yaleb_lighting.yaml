# Extended Yale B at data.path: lighting subsets 1 and 2 to train on, subset 3 held out.
source: yaleb_lighting
image_size: [96, 84]
