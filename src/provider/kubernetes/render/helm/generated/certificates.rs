//! Decides which generated certificates and keys are kept.
//!
//! A certificate, its key, its issuer and every bundle that contains one of them form a group. Keeping one of them
//! and renewing another would break TLS, so a group is kept or renewed as a whole.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::error::ErrorStack;
use openssl::pkey::{HasPublic, PKey, Private};
use openssl::x509::X509;
use regex::Regex;

use crate::base::Timestamp;
use crate::provider::kubernetes::render::decode_base64;

const PEM_START: &str = "-----BEGIN ";
/// How `PEM_START` begins in base64.
const BASE64_PEM_START: &str = "LS0tLS1CRUdJTi";

const SECONDS_PER_DAY: i64 = 24 * 3600;
/// A certificate is renewed when a third of its lifetime is left, or this many seconds if that is less.
const MAX_RENEWAL_WINDOW: i64 = 30 * SECONDS_PER_DAY;

/// Matches one PEM block. The first group is the body between its two marker lines.
static PEM_BLOCK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)-----BEGIN [A-Z0-9 ]+-----(.*?)-----END [A-Z0-9 ]+-----").expect("a fixed pattern")
});

/// Whether `text` is PEM, or PEM in base64.
pub fn is_pem(text: &str) -> bool {
    text.starts_with(PEM_START) || text.starts_with(BASE64_PEM_START)
}

/// Whether `text` has PEM anywhere in it, or is base64 that begins with PEM.
pub fn contains_pem(text: &str) -> bool {
    text.contains(PEM_START) || text.starts_with(BASE64_PEM_START)
}

/// Whether `text` is PEM with a certificate that is close enough to its expiry to be renewed.
pub fn is_due_for_renewal(text: &str, now: Timestamp) -> bool {
    is_pem(text) && parse_blocks(text).iter().any(|block| block.is_due_for_renewal(now))
}

/// One generated piece of PEM text.
pub struct Candidate<'a> {
    /// The text that the chart has just rendered.
    pub fresh: &'a str,
    /// The text that the same value had before.
    pub earlier: Option<&'a str>,
    /// Whether the earlier text must not be kept, for example because the user asks for a renewal.
    pub must_renew: bool,
}

/// Returns the text to keep for each candidate, or `None` where the fresh text is to be used.
///
/// `pem_texts` is all the PEM text of the rendering. It includes what is not generated, such as a CA from the values.
pub fn texts_to_keep(candidates: &[Candidate<'_>], pem_texts: &[String], now: Timestamp) -> Vec<Option<String>> {
    let all_blocks: Vec<Block> = pem_texts.iter().flat_map(|text| parse_blocks(text)).collect();
    let fresh_blocks: Vec<Vec<Block>> = candidates
        .iter()
        .map(|candidate| parse_blocks(candidate.fresh))
        .collect();
    let mut kept_texts = vec![None; candidates.len()];
    for group in group_related(&fresh_blocks) {
        let members: Vec<Member<'_>> = group
            .iter()
            .map(|&index| Member {
                candidate: &candidates[index],
                fresh_blocks: &fresh_blocks[index],
            })
            .collect();
        if let Some(texts) = keep_group(&members, &all_blocks, now) {
            for (index, text) in group.into_iter().zip(texts) {
                kept_texts[index] = Some(text);
            }
        }
    }
    kept_texts
}

/// Groups the indexes of the texts that share a block, a key or an issuer.
fn group_related(blocks_by_text: &[Vec<Block>]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, blocks) in blocks_by_text.iter().enumerate() {
        let is_related = |&member: &usize| {
            let member_blocks = &blocks_by_text[member];
            blocks.iter().any(|block| {
                member_blocks
                    .iter()
                    .any(|member_block| block.is_related_to(member_block))
            })
        };
        let related_groups = groups.extract_if(.., |group| group.iter().any(is_related));
        let mut merged_group: Vec<usize> = related_groups.flatten().collect();
        merged_group.push(index);
        groups.push(merged_group);
    }
    groups
}

/// A candidate in a group, with its fresh text parsed.
struct Member<'a> {
    candidate: &'a Candidate<'a>,
    fresh_blocks: &'a [Block],
}

/// The earlier block that is to replace each fresh block, by the fresh block's DER.
type Replacements<'a> = BTreeMap<&'a [u8], Block>;

/// Returns the text to keep for each member, or `None` if the group must be renewed.
fn keep_group(members: &[Member<'_>], all_blocks: &[Block], now: Timestamp) -> Option<Vec<String>> {
    let replacements = find_replacements(members, now)?;
    let mut pairs = Vec::new();
    for fresh in members.iter().flat_map(|member| member.fresh_blocks) {
        let earlier = replacements.get(fresh.der.as_slice())?;
        pairs.push(BlockPair { fresh, earlier });
    }
    if !keeps_relations(&pairs, all_blocks) {
        return None;
    }
    members
        .iter()
        .map(|member| replace_blocks(member.candidate.fresh, &replacements))
        .collect()
}

/// Pairs the members' fresh blocks with their earlier blocks. Returns `None` if any of those cannot be kept.
fn find_replacements<'a>(members: &[Member<'a>], now: Timestamp) -> Option<Replacements<'a>> {
    let mut replacements = Replacements::new();
    for member in members {
        if member.candidate.must_renew || member.fresh_blocks.is_empty() {
            return None;
        }
        let earlier_blocks = parse_blocks(member.candidate.earlier.unwrap_or_default());
        // The blocks of a new or changed bundle cannot be paired here, but other members may have the same blocks.
        if earlier_blocks.len() != member.fresh_blocks.len() {
            continue;
        }
        for (fresh, earlier) in member.fresh_blocks.iter().zip(earlier_blocks) {
            let copies_differed = replacements
                .get(fresh.der.as_slice())
                .is_some_and(|copy| copy.der != earlier.der);
            if copies_differed || earlier.parameters() != fresh.parameters() || earlier.is_due_for_renewal(now) {
                return None;
            }
            replacements.insert(&fresh.der, earlier);
        }
    }
    Some(replacements)
}

/// A fresh block and the earlier block that would replace it.
struct BlockPair<'a> {
    fresh: &'a Block,
    earlier: &'a Block,
}

/// Whether the earlier blocks have every relation that the fresh ones have, both inside and outside the group.
///
/// An earlier certificate is useless if, for example, it was not signed by the CA that the values have now.
fn keeps_relations(pairs: &[BlockPair<'_>], all_blocks: &[Block]) -> bool {
    let outside_blocks: Vec<&Block> = all_blocks
        .iter()
        .filter(|block| pairs.iter().all(|pair| pair.fresh.der != block.der))
        .collect();
    for pair in pairs {
        for peer in pairs {
            if pair.fresh.is_related_to(peer.fresh) && !pair.earlier.is_related_to(peer.earlier) {
                return false;
            }
        }
        for outside_block in &outside_blocks {
            if pair.fresh.is_related_to(outside_block) && !pair.earlier.is_related_to(outside_block) {
                return false;
            }
        }
    }
    true
}

/// Puts the earlier blocks into `fresh`, with the encoding, indentation and line breaks of `fresh`.
fn replace_blocks(fresh: &str, replacements: &Replacements<'_>) -> Option<String> {
    let pem = decode_if_base64(fresh);
    let mut replaced = pem.clone();
    for captures in PEM_BLOCK.captures_iter(&pem) {
        let body = &captures[1];
        let earlier = replacements.get(decode_body(body)?.as_slice())?;
        replaced = replaced.replace(&captures[0], &earlier.pem.replace('\n', line_break_of(body)));
    }
    if fresh.starts_with(BASE64_PEM_START) {
        Some(STANDARD.encode(replaced))
    } else {
        Some(replaced)
    }
}

/// Parses each PEM block in `text`, and skips any block whose body is not base64.
fn parse_blocks(text: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    for captures in PEM_BLOCK.captures_iter(&decode_if_base64(text)) {
        let body = &captures[1];
        let Some(der) = decode_body(body) else { continue };
        blocks.push(Block {
            pem: captures[0].replace(line_break_of(body), "\n"),
            certificate: X509::from_der(&der).ok(),
            private_key: PKey::private_key_from_der(&der).ok(),
            der,
        });
    }
    blocks
}

fn decode_if_base64(text: &str) -> String {
    if text.starts_with(BASE64_PEM_START) {
        decode_base64(text).unwrap_or_default()
    } else {
        text.to_owned()
    }
}

/// Returns what ends each line of a block's body: a line break with any indentation, or an escaped one inside JSON.
fn line_break_of(body: &str) -> &str {
    // Each DER structure begins with the byte 0x30, which is `M` in base64, so what comes before that is a line break.
    match body.split_once('M') {
        Some((line_break, _)) if !line_break.is_empty() => line_break,
        _ => "\n",
    }
}

/// Decodes a block's body into DER.
fn decode_body(body: &str) -> Option<Vec<u8>> {
    let encoded: String = body.replace(line_break_of(body), "").split_whitespace().collect();
    STANDARD.decode(encoded).ok()
}

/// One PEM block, which is usually a certificate or a private key.
struct Block {
    der: Vec<u8>,
    /// The block's text, with plain line breaks and no indentation.
    pem: String,
    certificate: Option<X509>,
    private_key: Option<PKey<Private>>,
}

/// The start and the end of a certificate's lifetime, in Unix time.
struct Validity {
    not_before: i64,
    not_after: i64,
}

impl Validity {
    fn lifetime(&self) -> i64 {
        self.not_after - self.not_before
    }
}

impl Block {
    /// Whether the two blocks are the same, share a key, or one has signed the other.
    fn is_related_to(&self, other: &Self) -> bool {
        let public_key = self.public_key_der();
        let shares_key = public_key.is_some() && public_key == other.public_key_der();
        let is_related = self.der == other.der || shares_key || self.has_signed(other) || other.has_signed(self);
        // A mismatched signature leaves errors queued in OpenSSL, which would fail this thread's next TLS read.
        ErrorStack::get();
        is_related
    }

    /// Whether `other` is a certificate that was signed with this block's key.
    fn has_signed(&self, other: &Self) -> bool {
        let Some(signed) = &other.certificate else {
            return false;
        };
        match (&self.certificate, &self.private_key) {
            (Some(issuer), _) => issuer.public_key().and_then(|key| signed.verify(&key)).unwrap_or(false),
            (None, Some(key)) => signed.verify(key).unwrap_or(false),
            (None, None) => false,
        }
    }

    fn public_key_der(&self) -> Option<Vec<u8>> {
        match (&self.certificate, &self.private_key) {
            (Some(certificate), _) => certificate.public_key().ok()?.public_key_to_der().ok(),
            (None, Some(key)) => key.public_key_to_der().ok(),
            (None, None) => None,
        }
    }

    /// Describes all that the chart asked for when it generated the block: names, lifetime and kind of key.
    ///
    /// The result is only compared with that of another block. It is never stored or shown.
    fn parameters(&self) -> Vec<String> {
        let mut parameters = Vec::new();
        if let Some(key) = &self.private_key {
            parameters.push(describe_key(key));
        }
        let Some(certificate) = &self.certificate else {
            return parameters;
        };
        for name in certificate.subject_alt_names().into_iter().flatten() {
            parameters.push(format!("{:?} {:?}", name.dnsname(), name.ipaddress()));
        }
        // The order of the alternative names does not matter.
        parameters.sort();
        parameters.push(format!("{:?}", certificate.subject_name()));
        parameters.push(format!("{:?}", certificate.issuer_name()));
        if let Ok(key) = certificate.public_key() {
            parameters.push(describe_key(&key));
        }
        if let Some(validity) = self.validity() {
            let rounded_days = (validity.lifetime() + SECONDS_PER_DAY / 2) / SECONDS_PER_DAY;
            parameters.push(format!("{rounded_days} days"));
        }
        parameters
    }

    fn validity(&self) -> Option<Validity> {
        let certificate = self.certificate.as_ref()?;
        Some(Validity {
            not_before: unix_time(certificate.not_before())?,
            not_after: unix_time(certificate.not_after())?,
        })
    }

    fn is_due_for_renewal(&self, now: Timestamp) -> bool {
        let Some(validity) = self.validity() else {
            return false;
        };
        let renewal_window = MAX_RENEWAL_WINDOW.min(validity.lifetime() / 3);
        now.timestamp() >= validity.not_after - renewal_window
    }
}

/// Returns a key's algorithm and size.
fn describe_key<T: HasPublic>(key: &PKey<T>) -> String {
    format!("{:?} {}", key.id(), key.bits())
}

fn unix_time(time: &Asn1TimeRef) -> Option<i64> {
    let since_epoch = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
    Some(i64::from(since_epoch.days) * SECONDS_PER_DAY + i64::from(since_epoch.secs))
}

#[cfg(test)]
mod tests {
    use std::slice;

    use chrono::DateTime;
    use openssl::ec::{EcGroup, EcKey};
    use openssl::hash::MessageDigest;
    use openssl::nid::Nid;
    use openssl::x509::X509Name;

    use super::*;

    fn day(number: i64) -> Timestamp {
        DateTime::from_timestamp(number * SECONDS_PER_DAY, 0).unwrap()
    }

    /// The PEM text that one rendering of a chart generates. Each certificate is valid for the first 365 days.
    struct Generated {
        ca_in_base64: String,
        /// The CA has signed this certificate.
        certificate: String,
        /// The private key of `certificate`.
        key: String,
        unrelated_key: String,
    }

    fn generate(host: &str) -> Generated {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let new_key = || PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let key_pem = |key: &PKey<Private>| String::from_utf8(key.private_key_to_pem_pkcs8().unwrap()).unwrap();
        let ca_key = new_key();
        let host_key = new_key();
        Generated {
            ca_in_base64: STANDARD.encode(certificate_pem("ca", &ca_key, &ca_key)),
            certificate: certificate_pem(host, &host_key, &ca_key),
            key: key_pem(&host_key),
            unrelated_key: key_pem(&new_key()),
        }
    }

    fn certificate_pem(common_name: &str, key: &PKey<Private>, ca_key: &PKey<Private>) -> String {
        let mut name = X509Name::builder().unwrap();
        name.append_entry_by_text("CN", common_name).unwrap();
        let mut builder = X509::builder().unwrap();
        builder.set_subject_name(&name.build()).unwrap();
        builder.set_pubkey(key).unwrap();
        builder.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        builder
            .set_not_after(&Asn1Time::from_unix(365 * SECONDS_PER_DAY).unwrap())
            .unwrap();
        builder.sign(ca_key, MessageDigest::sha256()).unwrap();
        String::from_utf8(builder.build().to_pem().unwrap()).unwrap()
    }

    fn candidate<'a>(fresh: &'a str, earlier: Option<&'a str>) -> Candidate<'a> {
        Candidate {
            fresh,
            earlier,
            must_renew: false,
        }
    }

    #[test]
    fn a_certificate_is_renewed_with_its_key_and_ca_while_an_unrelated_key_is_kept() {
        let earlier = generate("old");
        let kept_texts = |host: &str, today: i64| {
            let fresh = generate(host);
            let candidates = [
                candidate(&fresh.ca_in_base64, Some(&earlier.ca_in_base64)),
                candidate(&fresh.certificate, Some(&earlier.certificate)),
                candidate(&fresh.key, Some(&earlier.key)),
                candidate(&fresh.unrelated_key, Some(&earlier.unrelated_key)),
            ];
            texts_to_keep(&candidates, &[], day(today))
        };
        let everything = [
            &earlier.ca_in_base64,
            &earlier.certificate,
            &earlier.key,
            &earlier.unrelated_key,
        ];
        let only_unrelated_key = [None, None, None, Some(earlier.unrelated_key.clone())];
        assert_eq!(kept_texts("old", 334), everything.map(|text| Some(text.clone())));
        assert_eq!(kept_texts("new", 1), only_unrelated_key);
        assert_eq!(kept_texts("old", 335), only_unrelated_key);
    }

    #[test]
    fn a_certificate_is_renewed_when_the_ca_or_the_key_that_it_was_given_changes() {
        let earlier = generate("host");
        let fresh = generate("host");
        let candidates = [candidate(&fresh.certificate, Some(&earlier.certificate))];
        let kept_beside = |given: &String| texts_to_keep(&candidates, slice::from_ref(given), day(1));
        assert_eq!(kept_beside(&fresh.unrelated_key), [Some(earlier.certificate.clone())]);
        assert_eq!(kept_beside(&fresh.ca_in_base64), [None]);
        assert_eq!(kept_beside(&fresh.key), [None]);
    }

    #[test]
    fn comparing_certificates_leaves_no_error_for_the_next_user_of_openssl() {
        let first = parse_blocks(&generate("first").certificate);
        let second = parse_blocks(&generate("second").certificate);
        assert_eq!(group_related(&[first, second]), [[0], [1]]);
        assert_eq!(ErrorStack::get().errors().len(), 0);
    }

    #[test]
    fn a_new_copy_of_a_kept_certificate_gets_the_kept_text_with_its_own_line_breaks() {
        let earlier = generate("host");
        let fresh = generate("host");
        let escaped = |pem: &str| pem.trim_end().replace('\n', "\\n");
        let copy = escaped(&fresh.certificate);
        let candidates = [
            candidate(&fresh.certificate, Some(&earlier.certificate)),
            candidate(&copy, None),
        ];
        assert_eq!(
            texts_to_keep(&candidates, &[], day(1))[1],
            Some(escaped(&earlier.certificate))
        );
    }

    #[test]
    fn a_certificate_is_renewed_when_the_chart_starts_to_output_its_key() {
        let earlier = generate("host");
        let fresh = generate("host");
        // The earlier certificate's key was in no object, so it is lost.
        let candidates = [
            candidate(&fresh.certificate, Some(&earlier.certificate)),
            candidate(&fresh.key, None),
        ];
        assert_eq!(texts_to_keep(&candidates, &[], day(1)), [None, None]);
    }
}
