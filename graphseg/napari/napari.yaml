name: graphseg
display_name: graphseg
contributions:
  commands:
    - id: graphseg.read
      title: Open with graphseg
      python_name: graphseg.napari.reader:get_reader
    - id: graphseg.panel
      title: Segment with graphseg
      python_name: graphseg.napari.panel:Panel
  readers:
    - command: graphseg.read
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.lsm", "*.svs", "*.png", "*.jpg", "*.jpeg", "*.jfif",
        "*.bmp", "*.nii", "*.nii.gz", "*.hdr", "*.img", "*.hdr.gz", "*.img.gz", "*.mgz", "*.mgh",
        "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.dcm", "*.dicom", "*.ima", "*.nc", "*.nc4", "*.h5",
        "*.hdf5", "*.hdf", "*.zarr", "*.npy", "*.czi", "*.nd2", "*.lif", "*.mrc", "*.map", "*.rec",
        "*.geojson", "*.zip", "*.roi",
      ]
  widgets:
    - command: graphseg.panel
      display_name: Segment
