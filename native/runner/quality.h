// Comparing next-token distributions with a reference, one position at a time.
//
// The reference keeps each position's likeliest tokens and pools the rest, so that its file takes 8 KB a
// position whatever the vocabulary. The KL divergence over those bins is a tight lower bound of the full one.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "core/json.h"

namespace edgeproof {

class ReferenceWriter {
 public:
    ReferenceWriter(const std::string& path, int vocabulary);
    void add(const float* logits, int next_token);
    // How well the reference itself predicts the text. With any non-finite position, its file is of no use.
    Json result() const;

 private:
    std::ofstream file_;
    int vocabulary_;
    int tokens_ = 0, non_finite_ = 0;
    double surprise_ = 0;
};

class Scorer {
 public:
    Scorer(const std::string& reference_path, int vocabulary);
    void add(const float* logits, int next_token);
    Json result() const;

 private:
    std::ifstream file_;
    int vocabulary_;
    int scored_ = 0, non_finite_ = 0, agreeing_ = 0;
    double kl_ = 0, worst_kl_ = 0, surprise_ = 0, reference_surprise_ = 0;
};

}  // namespace edgeproof
