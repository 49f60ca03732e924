# Extended Yale B at data.path, with a random half of each person's images held out.
source: yaleb
image_size: [96, 84]
test_share: 0.5
