"""Label trees, for very many labels (Prabhu et al. 2018, Parabel; Khandagale et al. 2020, Bonsai).

Similar labels are clustered into a shallow tree. Each node has a linear SVM for each of its children, trained on the
rows that have a label below that node. Prediction is a beam search, so both cost about the logarithm of the labels.
"""
