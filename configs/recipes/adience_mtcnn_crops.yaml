# The Adience paper's crops in section 4.2.6: MTCNN's box with no margin, or the whole image where it finds none.
prepare: {dataset: adience, detector: mtcnn, face_margin: 0, face_lift: 0, square_face: false, keep_faceless: true}
