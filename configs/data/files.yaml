# Your own file or folder, at data.path.
source: files
