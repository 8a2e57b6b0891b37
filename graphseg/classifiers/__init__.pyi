from .committee import Committee as Committee
from .forest import Forest as Forest
from .perceptron import Logistic as Logistic
from .perceptron import NeuralNetwork as NeuralNetwork
from .svm import SVM as SVM
