cuboid_pytest(scans test_formats.py test_dicom.py test_results.py)
